# yaml-language-server: $schema=../../../schema/editor/flow.json
description: Sends the data of an order event to the warehouse. It has no trigger; the router calls it.
steps:
  - validate:
      schema: schemas/order.json
      value: ${{ input }}
  - send:
      queue: warehouse
      body: ${{ input }}
      brokerProperties:
        Label: ${{ trimPrefix(body.type, "com.example.order.") }}
        CorrelationId: ${{ body.id }}
  - set: warehouse
