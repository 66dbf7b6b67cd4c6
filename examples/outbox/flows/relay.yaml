# yaml-language-server: $schema=../../../schema/editor/flow.json
description: Relays the rows that an application commits to its outbox, each order's in order.
trigger:
  type: QueueReceiver
  connection: db
  queue: outbox
steps:
  # With no body, the row's own body and properties are sent.
  - send:
      connection: bus
      queue: order-events
