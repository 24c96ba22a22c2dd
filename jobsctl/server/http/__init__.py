"""What all routes share: the route table, request schemas, responses and the OpenAPI document."""
