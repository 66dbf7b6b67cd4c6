# yaml-language-server: $schema=../../schema/editor/bus.json
topics:
  events:
    seed: samples/events.jsonl
    subscriptions:
      router: {}
