"""Avro schemas and values, as a producer writes them."""

import io

import fastavro


def define_record(name, **field_types):
    fields = [{"name": field, "type": field_type} for field, field_type in field_types.items()]
    return {"type": "record", "name": name, "fields": fields}


def encode_avro(schema, record):
    fastavro.schemaless_writer(stream := io.BytesIO(), schema, record)
    return stream.getvalue()
