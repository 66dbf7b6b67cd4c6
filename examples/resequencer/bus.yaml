# yaml-language-server: $schema=../../schema/editor/bus.json
queues:
  parts:
    requiresSession: true
    seed: samples/parts.jsonl
  ordered:
    requiresSession: true
    # A crash between the send and the new state repeats the send, with the same id.
    requiresDuplicateDetection: true
