"""SSH keys, derived from the installation's own key whenever they are needed, and never stored."""

from dataclasses import dataclass
from typing import Self

from jobsctl.providers.base import Context


@dataclass(frozen=True)
class KeyPair:
    """An ECDSA key pair. Its bytes are the same each time, so that a launch can be retried."""

    private: str
    public: str

    @classmethod
    def derive(cls, context: Context, label: str) -> Self:
        from cryptography.hazmat.primitives import serialization
        from cryptography.hazmat.primitives.asymmetric import ec

        number = int.from_bytes(context.secret(f"SSH key of {label}")[:31]) + 1
        key = ec.derive_private_key(number, ec.SECP256R1())
        private = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        public = key.public_key().public_bytes(
            serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        )
        return cls(private.decode(), public.decode())


def controller_key(context: Context) -> KeyPair:
    """The key with which the controller logs in to VMs."""
    return KeyPair.derive(context, "the controller")


def bootstrap_host_key(context: Context, launch_key: str) -> KeyPair:
    """The host key for the first connection to a VM, and no other.

    It is sent in user data, which others can read. Over that connection the controller learns the
    key that the VM generated itself, and from then on accepts no other. That happens before any of
    the job's code or secrets is there.
    """
    return KeyPair.derive(context, f"the first contact with {launch_key}")


def peer_key(context: Context, job_id: int, task_index: int) -> KeyPair:
    """The key with which a task's nodes log in to each other."""
    return KeyPair.derive(context, f"the nodes of task {task_index} of job {job_id}")
