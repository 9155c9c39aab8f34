"""Which of obstore's stores a URL gets. No request is sent."""

import pytest
from obstore.store import HTTPStore

from tritone_backend.bundles.delivery.origin import Origin


@pytest.mark.parametrize(
    "root",
    [
        "https://models.s3.us-east-1.amazonaws.com/voice",
        "https://s3.us-east-1.amazonaws.com/models",
        "https://account.r2.cloudflarestorage.com/models",
        "https://account.blob.core.windows.net/models",
    ],
)
def test_a_public_bucket_is_read_by_plain_http_with_no_credentials(root):
    assert isinstance(Origin(root)._store, HTTPStore)
