"""The JSON of an assessment that replaces or withdraws an earlier one."""

import msgspec

from stream_monitor.bundle.loader import Bundle
from stream_monitor.messages import Assessment


def add_revision(assessment_json: bytes, revision: int) -> bytes:
    """The revision is known only after the encoded content was compared, so it is appended."""
    return b'%b,"revision":%d}' % (assessment_json[:-1], revision) if revision else assessment_json


def encode_withdrawal(
    bundle: Bundle, engine_id: str, assessment_id: str, cycle: int, revision: int
) -> bytes:
    withdrawal = Assessment(
        id=assessment_id,
        engine_type=bundle.engine_type,
        engine_id=engine_id,
        cycle=cycle,
        model=bundle.version,
        status="withdrawn",
        excluded={},
        deltas={},
        health=None,
        diagnosis=None,
        rul=None,
        revision=revision,
        withdrawn=True,
    )
    return msgspec.json.encode(withdrawal)
