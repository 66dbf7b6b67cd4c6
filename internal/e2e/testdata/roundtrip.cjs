// Sends a good and a bad order with Microsoft's JavaScript SDK, and prints what comes back.
const { ServiceBusClient } = require("@azure/service-bus");

async function takeOne(receiver) {
  const [message] = await receiver.receiveMessages(1, { maxWaitTimeInMs: 60000 });
  await receiver.completeMessage(message);
  return message;
}

async function main() {
  const client = new ServiceBusClient(process.argv[2]);
  await client.createSender("in").sendMessages([
    {
      body: { id: 7, note: "Grüße" },
      messageId: "m-7",
      contentType: "application/json",
      correlationId: "corr-7",
      subject: "new order",
      partitionKey: "customer-7",
      replyTo: "answers",
      sessionId: "customer-7",
      timeToLive: 3600 * 1000,
      to: "warehouse",
      applicationProperties: { count: 3, ratio: 0.5, urgent: true, region: "EU" },
    },
    { body: { id: "seven" }, sessionId: "customer-7" },
  ]);
  const forwarded = await takeOne(client.createReceiver("out"));
  const dead = await takeOne(client.createReceiver("in", { subQueueType: "deadLetter" }));
  await client.close();
  console.log(JSON.stringify({ output: forwarded.body, reason: dead.deadLetterReason, description: dead.deadLetterErrorDescription }));
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
