# yaml-language-server: $schema=../../../schema/editor/flow.json
description: Accepts small orders, sends large ones to review, and sets aside what cannot be shipped.
trigger:
  type: QueueReceiver
  connection: bus
  queue: ${{ props.orders.queue }}
  bodySchema: schemas/order.json
steps:
  - id: total
    set: ${{ sum(body.lines, .price * .quantity) }}

  - if: ${{ body.country not in props.orders.countries }}
    deadLetter:
      reason: UnsupportedCountry
      description: order ${{ body.id }} is for ${{ body.country }}, where we do not ship

  - switch:
      - when: ${{ steps.total > props.orders.limit }}
        steps:
          - send:
              queue: review
          - log: order ${{ body.id }} of ${{ body.customer }} comes to ${{ steps.total }}, so it goes to review
      - steps:
          - send:
              queue: accepted
              body:
                id: ${{ body.id }}
                customer: ${{ body.customer }}
                total: ${{ steps.total }}
          - log: order ${{ body.id }} of ${{ body.customer }} comes to ${{ steps.total }} and is accepted
