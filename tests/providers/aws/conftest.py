from tests.providers.aws.rig import account, aws, ec2_site, paper_aws  # noqa: F401
