"""Makes three signed calls with botocore, which finds its credentials in the environment."""

import os
import sys

import botocore.session
from botocore.config import Config

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
session = botocore.session.get_session()
config = Config(retries={"total_max_attempts": 1}, s3={"addressing_style": "path"})
s3, dynamodb = (
    session.create_client(name, "eu-west-1", endpoint_url=sys.argv[1], config=config)
    for name in ("s3", "dynamodb")
)
dynamodb.list_tables(Limit=5)
s3.put_object(Bucket="bucket", Key="reports/a b+ü=1.txt", Body=b"canary object")
s3.delete_object(Bucket="bucket", Key="old.txt", VersionId="a b/c")
