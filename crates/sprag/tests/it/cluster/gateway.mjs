// Stands before Temporal's development server, which has neither TLS nor keys, and asks for both.
import { readFileSync, renameSync, writeFileSync } from "node:fs";
import { connect, createSecureServer } from "node:http2";

const [address, certificate, key] = process.argv.slice(2);
const cert = readFileSync(certificate);
const temporal = connect(`http://${address}`);
const server = createSecureServer({ cert, key: readFileSync(key), ca: cert, requestCert: true });

server.on("stream", (client, headers) => {
  client.on("error", () => {});
  if (headers.authorization !== "Bearer the-right-key") {
    const message = `${headers.authorization} is not a key of ours`;
    client.respond(
      { "content-type": "application/grpc", "grpc-status": 16, "grpc-message": message },
      { endStream: true },
    );
    return;
  }
  const request = temporal.request({ ...headers, ":scheme": "http" });
  let trailers = {};
  request.on("error", () => client.destroy());
  request.on("trailers", (all) => (trailers = all));
  request.on("response", (head) => {
    if (client.destroyed) return;
    const endStream = "grpc-status" in head;
    client.respond(head, { endStream, waitForTrailers: !endStream });
    client.on("wantTrailers", () => client.sendTrailers(trailers));
    if (!endStream) request.pipe(client);
  });
  client.pipe(request);
});

server.listen(0, "127.0.0.1", () => {
  writeFileSync("port.new", `${server.address().port}\n`);
  renameSync("port.new", "port");
});
