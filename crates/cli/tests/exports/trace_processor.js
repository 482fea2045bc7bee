// Loads a trace into Perfetto's trace processor, and prints the one string that each query gives.
//
//     node trace_processor.js PERFETTO_FOLDER TRACE QUERY…
//
// The processor is built as a browser's worker, so it is run in a context that looks like one.
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const [folder, trace, ...queries] = process.argv.slice(2);
const [APPEND, FINALIZE, QUERY] = [1, 2, 3];

const varint = (n) => (n < 128 ? [n] : [(n % 128) + 128, ...varint(Math.floor(n / 128))]);
const field = (number, bytes) =>
  Buffer.concat([Buffer.from([...varint(number * 8 + 2), ...varint(bytes.length)]), bytes]);

/** The contents of every length-delimited field with this path of numbers. */
function find(message, [wanted, ...rest]) {
  let at = 0;
  const next = () => (message[at] < 128 ? message[at++] : message[at++] - 128 + 128 * next());
  const found = [];
  while (at < message.length) {
    const [tag, value] = [next(), next()];
    if (tag % 8 !== 2) continue;
    const content = message.subarray(at, (at += value));
    if (tag >> 3 === wanted) found.push(...(rest.length ? find(content, rest) : [content]));
  }
  return found;
}

class XMLHttpRequest {
  open(_, url) {
    this.response = fs.readFileSync(path.join(folder, path.basename(url)));
  }
  send() {}
}
const worker = { console, URL, TextDecoder, performance, setTimeout, Uint8Array, XMLHttpRequest };
Object.assign(worker, { self: worker, WorkerGlobalScope: {}, location: { href: "worker:/" } });
worker.crypto = require("crypto").webcrypto;
vm.runInNewContext(fs.readFileSync(path.join(folder, "engine_bundle.js"), "utf8"), worker);

let replies;
const port = { postMessage: (bytes) => replies.push(bytes) };
worker.onmessage({ data: port });

/** Sends one `TraceProcessorRpc`. `error` is the path to the error in its answer. */
function request(method, body, error) {
  replies = [];
  port.onmessage({ data: field(1, Buffer.concat([Buffer.from([16, method]), body])) });
  const answer = Buffer.concat(replies);
  const errors = [...find(answer, [1, 5]), ...find(answer, [1, ...error])].join("");
  if (errors) throw new Error(errors);
  return answer;
}

setTimeout(() => {
  const bytes = fs.readFileSync(trace);
  for (let at = 0; at < bytes.length; at += 1 << 24) {
    request(APPEND, field(101, bytes.subarray(at, at + (1 << 24))), [201, 2]);
  }
  request(FINALIZE, Buffer.alloc(0), [212, 1]);
  for (const query of queries) {
    const answer = request(QUERY, field(103, field(1, Buffer.from(query))), [203, 2]);
    console.log(find(answer, [1, 203, 3, 5]).join("").replaceAll("\0", ""));
  }
});
