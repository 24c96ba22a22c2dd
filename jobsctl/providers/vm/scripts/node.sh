# Runs as root where the job will run: installs the tools that it uses, then runs the agent.

. ./settings
. ./steps.sh
user=$1
home=$(eval echo "~$user")

as_user() {
  if [ -n "$IMAGE" ]; then
    HOME=$home "$@"
  else
    setpriv --reuid "$user" --regid "$(id -g "$user")" --init-groups \
      env -i HOME="$home" USER="$user" LOGNAME="$user" SHELL=/bin/bash LANG=C.UTF-8 \
      bash -lc 'set -a; . /etc/environment; set +a; exec "$@"' bash "$@"
  fi
}

# Interactive, so that it finds what the image sets up in ~/.bashrc.
user_has() { as_user "$(command -v bash || echo sh)" -ic "command -v $1" >/dev/null 2>&1; }

add_to_bashrc() { as_user sh -c 'echo "$1" >>~/.bashrc' sh "$1"; }

make_environment() {
  "$python" -c 'import ensurepip' 2>/dev/null || packages python3-venv python3-pip || return
  as_user "$python" -m venv --system-site-packages "$home/$1"
}

get_pip() { make_environment sky-user-env; }

get_uv() {
  make_environment .jobsctl-uv &&
    as_user sh -c '~/.jobsctl-uv/bin/pip install -q uv && mkdir -p ~/.local/bin &&
      ln -sf ~/.jobsctl-uv/bin/uv ~/.jobsctl-uv/bin/uvx ~/.local/bin/'
}

get_conda() {
  releases=https://github.com/conda-forge/miniforge/releases/latest/download
  need curl curl &&
    curl -fsSL --retry 3 -o miniforge.sh "$releases/Miniforge3-Linux-$(uname -m).sh" &&
    as_user bash "$PWD/miniforge.sh" -b -u -p "$home/miniconda3" &&
    as_user "$home/miniconda3/bin/conda" init bash
}

# A script may only mention a tool, so a failure to install one does not fail the node.
try_install() {
  step "installing $tool"
  "$@" || add_to_bashrc "echo 'jobsctl could not install $tool; see $PWD/boot.log' >&2"
}

join_peers() {
  mkdir -p "$home/.ssh"
  cp peer-key "$home/.ssh/jobsctl-peers"
  cat peer-key.pub >>"$home/.ssh/authorized_keys"
  printf '%s\n' 'Host 10.* 172.* 192.168.* 100.* ip-*' "Port $1" \
    'IdentityFile ~/.ssh/jobsctl-peers' 'StrictHostKeyChecking accept-new' \
    'UserKnownHostsFile /dev/null' 'LogLevel ERROR' >>"$home/.ssh/config"
  chown -R "$user" "$home/.ssh"
  chmod -R go= "$home/.ssh"
}

get_ssh() {
  need ssh openssh-client openssh-clients && need /usr/sbin/sshd openssh-server &&
    mkdir -p /run/sshd && ssh-keygen -A && join_peers 10022 && /usr/sbin/sshd -p 10022
}

need python3 python3
python=$(command -v python3)
step "checking for Python 3.8 or later"
"$python" -c 'import sys; sys.version_info >= (3, 8) or sys.exit(sys.version)'
if wants rclone; then
  need rclone rclone
  need fusermount3 fuse3
fi

add_to_bashrc 'export PATH=~/.local/bin:$PATH'
for tool in $TOOLS; do
  case $tool in
    sudo | git | curl | wget | rsync | unzip | make) has $tool || try_install packages $tool ;;
    gcc) has gcc || try_install packages build-essential gcc ;;
    conda | uv) user_has $tool || try_install get_$tool ;;
    pip) user_has pip && user_has python || try_install get_pip ;;
    ssh) [ -z "$IMAGE" ] || [ ! -e peer-key ] || try_install get_ssh ;;
  esac
done
[ -n "$IMAGE" ] || [ ! -e peer-key ] || join_peers 22

install -d -m 700 -o "$user" agent
echo up >state
if [ -n "$IMAGE" ]; then
  HOME=$home exec "$python" -I -S "$PWD/agent.zip" "$(cat options.json)"
fi
as_user "$python" -I -S "$PWD/agent.zip" "$(cat options.json)"
