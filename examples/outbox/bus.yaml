# yaml-language-server: $schema=../../schema/editor/bus.json
queues:
  order-events:
    # A crash between the send and the row's removal sends it again, with the same id.
    requiresDuplicateDetection: true
    requiresSession: true
