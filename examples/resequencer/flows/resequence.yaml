# yaml-language-server: $schema=../../../schema/editor/flow.json
description: Passes on each session's parts as 1, 2, 3, in whatever order they arrive.
trigger:
  type: QueueReceiver
  connection: bus
  queue: parts
  bodySchema: schemas/part.json
steps:
  # The state holds the part that is due (next), the deferred messages (held), and the
  # highest sequence number seen (newest).
  - id: state
    session: get
  - id: me
    set:
      part: ${{ body.part }}
      number: ${{ output.brokerProperties.SequenceNumber }}
  - id: due
    set: ${{ steps.state?.next ?? 1 }}
  - id: newest
    set: ${{ steps.state?.newest ?? -1 }}

  # A part that was passed on stays listed until a newer message arrives. Only that proves
  # it settled: after a crash it may still be deferred, and the redelivery must find it.
  - id: others
    set: ${{ filter(steps.state?.held ?? [], .part >= steps.due || steps.me.number <= steps.newest) }}
  - id: listed
    set: ${{ steps.me in steps.others }}
  - id: early
    set: ${{ body.part > steps.due }}

  - if: ${{ body.part == steps.due }}
    send:
      queue: ordered
  - id: saved
    session:
      set:
        next: "${{ body.part == steps.due ? steps.due + 1 : steps.due }}"
        newest: ${{ max(steps.newest, steps.me.number) }}
        held: "${{ steps.early && !steps.listed ? sortBy(concat(steps.others, [steps.me]), .part) : steps.others }}"
  - log: "${{ output.brokerProperties.SessionId }}: part ${{ body.part }} ${{ steps.early ? 'is early and waits' : body.part < steps.due ? 'was passed on before' : 'is passed on' }}"
  - if: ${{ steps.early }}
    defer:

  # The message that fills a gap resumes every part up to the next gap, and so does its redelivery.
  - if: ${{ steps.listed }}
    complete:
  - id: gap
    set: "${{ reduce(steps.saved.held, .part == #acc ? #acc + 1 : #acc, steps.saved.next) }}"
  - resume:
      sequenceNumbers: ${{ steps.saved.held | filter(.part < steps.gap) | map(.number) }}
