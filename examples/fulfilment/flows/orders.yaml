# yaml-language-server: $schema=../../../schema/editor/flow.json
description: Validates an order in JSON or XML, enriches it, stores it, publishes it and replies.
trigger:
  type: QueueReceiver
  connection: bus
  queue: ${{ props.orders.queue }}
  bodySchema: schemas/order.json
steps:
  - id: customer
    http:
      connection: crm
      path: /customers/${{ body.customerId }}
      expect: [200, 404]
  - if: ${{ steps.customer.status == 404 }}
    deadLetter:
      reason: UnknownCustomer
      description: order ${{ body.id }} names customer ${{ body.customerId }}, whom the CRM does not know
  - id: order
    set:
      id: ${{ body.id }}
      customerId: ${{ body.customerId }}
      tier: ${{ steps.customer.body.tier }}
      cents: ${{ sum(body.lines, .price * .quantity) * 100 }}
  - id: store
    sql:
      connection: db
      query: |
        insert into orders (id, customer_id, tier, cents)
        values (${{ body.id }}, ${{ body.customerId }}, ${{ steps.order.tier }}, ${{ steps.order.cents }})
        on conflict (id) do update
        set customer_id = excluded.customer_id, tier = excluded.tier, cents = excluded.cents
  # A redelivery repeats the message id, so the topic's duplicate detection drops the copy.
  - id: publish
    send:
      topic: ${{ props.orders.topic }}
      body: ${{ steps.order }}
      brokerProperties:
        Label: OrderAccepted
      customProperties:
        tier: ${{ steps.order.tier }}
  - id: answer
    if: ${{ output.brokerProperties.ReplyTo != nil }}
    reply:
      allow: [replies, replies-*]
      body:
        id: ${{ body.id }}
        status: accepted
  - log: order ${{ body.id }} is accepted
