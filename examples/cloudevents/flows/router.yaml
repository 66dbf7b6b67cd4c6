# yaml-language-server: $schema=../../../schema/editor/flow.json
description: Routes CloudEvents in structured JSON mode by their type.
trigger:
  type: TopicSubscriber
  connection: bus
  topic: events
  subscription: router
  bodySchema: schemas/cloudevent.json
steps:
  - id: queue
    switch:
      - when: ${{ body.type startsWith "com.example.order." }}
        steps:
          - call:
              flow: order-event
              input: ${{ body?.data }}
      - when: ${{ body.type == "com.example.customer.deleted" }}
        steps:
          - send:
              queue: erasures
          - set: erasures
      - steps:
          - deadLetter:
              reason: UnknownEventType
              description: no route for ${{ body.type }} from ${{ body.source }}
  - log: event ${{ body.id }} (${{ body.type }}) went to ${{ steps.queue }}
