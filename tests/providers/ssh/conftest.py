from tests.providers.ssh.fixtures import lab, lab_installation  # noqa: F401
