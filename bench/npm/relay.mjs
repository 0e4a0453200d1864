// A relay on the sendMessages flavour of aws-lambda-stream, for the benchmark.
import { defaultOptions, fromDynamodb, initialize, initializeFrom, sendMessages, toPromise } from 'aws-lambda-stream';

// The message that the product sends for an item whose data is not compressed.
const toMessage = ({ event: { raw: { new: item } } }) => {
  const envelope = JSON.stringify({
    specversion: '1.0',
    id: item.id,
    type: item.type,
    source: item.source,
    time: new Date(item.createdAt),
    datacontenttype: 'application/json',
    partitionkey: item.pk,
    sequence: String(item.seq).padStart(20, '0'),
  });
  return {
    Message: `${envelope.slice(0, -1)},"data":${item.data}}`,
    MessageGroupId: item.pk,
    MessageDeduplicationId: item.id,
    MessageAttributes: { type: { DataType: 'String', StringValue: item.type } },
  };
};

const rule = { id: 'relay', flavor: sendMessages, eventType: 'event-created', topicArn: process.env.OUTBOX_TOPIC_ARN, toMessage };
const pipelines = initializeFrom([rule]);

const handle = (batch) => initialize(pipelines, defaultOptions)
  .assemble(fromDynamodb(batch, { eventTypePrefix: 'event' }))
  .through(toPromise);

// This stands in for Lambda's Node.js runtime. An error ends the process, and so the run.
const api = `http://${process.env.AWS_LAMBDA_RUNTIME_API}/2018-06-01/runtime/invocation`;
for (;;) {
  const invocation = await fetch(`${api}/next`);
  await handle(await invocation.json());
  await fetch(`${api}/${invocation.headers.get('lambda-runtime-aws-request-id')}/response`, { method: 'POST', body: '{}' });
}
