from tests.providers.ssh.rig import lab, lab_site  # noqa: F401
