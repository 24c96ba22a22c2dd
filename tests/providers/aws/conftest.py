from tests.providers.aws.fixtures import account, aws, aws_api_only, ec2_installation  # noqa: F401
