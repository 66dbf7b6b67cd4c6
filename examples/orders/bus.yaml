# yaml-language-server: $schema=../../schema/editor/bus.json
# The queues accepted and review are created too, because the flow names them.
queues:
  orders:
    # A customer's orders share a session, so they run one at a time, in order.
    requiresSession: true
    seed: samples/orders.jsonl
