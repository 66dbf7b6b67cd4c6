# yaml-language-server: $schema=../../../schema/editor/test.json
flow: resequence
x-parts: &parts
  - &one {body: {part: 1}, brokerProperties: {MessageId: one, SessionId: a}}
  - &two {body: {part: 2}, brokerProperties: {MessageId: two, SessionId: a}}
  - &three {body: {part: 3}, brokerProperties: {MessageId: three, SessionId: a}}
  - &four {body: {part: 4}, brokerProperties: {MessageId: four, SessionId: a}}
tests:
  - name: parts that are in order pass straight through
    messages: [*one, *two]
    expect:
      deliveries: 2
      sent: [{body: {part: 1}}, {body: {part: 2}}]

  - name: early parts wait, and follow the one that fills the gap
    messages: [*three, *two, *one, *four]
    expect:
      outcome: complete
      runs: [three, two, one, two, three, four]
      sent: [{body: {part: 1}}, {body: {part: 2}}, {body: {part: 3}}, {body: {part: 4}}]
      sessionState: {next: 5, newest: 4, held: []}

  - name: a part behind another gap keeps waiting
    messages: [*four, *two, *one]
    expect:
      outcome: [defer, complete, complete]
      sent: [{body: {part: 1}}, {body: {part: 2}}]

  - name: a part that comes twice is passed on once
    messages:
      - *two
      - {body: {part: 2}, brokerProperties: {MessageId: again, SessionId: a}}
      - *one
    expect:
      outcome: complete
      sent: [{body: {part: 1}}, {body: {part: 2}}]

  - name: the redelivery of the part that fills the gap still resumes the rest
    messages: [*two, *one]
    mocks:
      gap: [{error: lost}, {error: lost}, {error: lost}, {error: lost}, {result: 3}]
    expect:
      outcome: complete
      runs:
        - {message: two, outcome: defer}
        - {message: one, outcome: abandon}
        - {message: one, outcome: complete}
        - {message: two, outcome: complete}
      sent: [{body: {part: 1}}, {body: {part: 2}}]

  - name: sessions do not wait for each other
    messages:
      - *two
      - {body: {part: 1}, brokerProperties: {SessionId: b}}
    expect:
      outcome: [defer, complete]
