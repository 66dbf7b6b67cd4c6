# yaml-language-server: $schema=../../../schema/editor/test.json
flow: orders
tests:
  - name: a small order is accepted with its exact total
    message:
      body:
        id: 1
        customer: bakery
        country: DE
        lines: [{sku: yeast, price: 0.1, quantity: 1}, {sku: salt, price: 0.2, quantity: 1}]
    expect:
      sent:
        - {queue: accepted, body: {id: 1, customer: bakery, total: 0.3}}

  - name: an order over the limit goes to review unchanged
    props: {orders: {limit: 10}}
    message:
      body: &large {id: 2, customer: hotel, country: FR, lines: [{sku: pan, price: 6, quantity: 2}]}
    expect:
      sent:
        - {queue: review, body: *large}

  - name: an order for another country is set aside
    message:
      body: {id: 3, customer: station, country: AQ, lines: [{sku: coffee, price: 12, quantity: 1}]}
    expect: {outcome: deadLetter, reason: UnsupportedCountry, sent: []}

  - name: a quantity in words breaks the schema
    message:
      body: {id: 4, customer: canteen, country: GB, lines: [{sku: tea, price: 3, quantity: two}]}
    expect: {outcome: deadLetter, reason: SchemaViolation, description: quantity}
