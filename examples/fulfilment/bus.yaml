# yaml-language-server: $schema=../../schema/editor/bus.json
queues:
  orders:
    requiresSession: true
  replies:
    requiresDuplicateDetection: true
topics:
  order-events:
    requiresDuplicateDetection: true
    subscriptions:
      all: {}
      gold:
        rules:
          gold-only: {sql: "tier = 'gold'"}
