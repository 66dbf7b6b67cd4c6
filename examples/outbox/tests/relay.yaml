# yaml-language-server: $schema=../../../schema/editor/test.json
flow: relay
tests:
  - name: a row is relayed as it is, in its session
    message:
      body: {order: 17, total: 19.99}
      brokerProperties: {SessionId: "17", Label: OrderPlaced}
    expect:
      sent:
        - queue: order-events
          body: {order: 17, total: 19.99}
          brokerProperties: {SessionId: "17", Label: OrderPlaced}
