// Socket.IO. The query's `topics=A,B` joins rooms A and B. The event `pub` takes a topic and a
// payload, which the room's other members get as the event `m`.

import { createServer } from "node:http";
import { createRequire } from "node:module";
import { Server } from "socket.io";

const HOUR_MS = 3_600_000;

if (process.argv.includes("--version")) {
  const { version } = createRequire(import.meta.url)("socket.io/package.json");
  console.log(`Socket.IO ${version} on Node.js ${process.versions.node}`);
  process.exit();
}

const http = createServer();
const io = new Server(http, {
  transports: ["websocket"],
  perMessageDeflate: false,
  httpCompression: false,
  serveClient: false,
  // A pong that waits behind a backlog must not cost a subscriber its connection.
  pingTimeout: HOUR_MS,
});

io.on("connection", (socket) => {
  const { topics } = socket.handshake.query;
  if (typeof topics === "string" && topics) socket.join(topics.split(","));
  socket.on("pub", (/** @type {string} */ topic, /** @type {string} */ payload) => {
    socket.to(topic).emit("m", payload);
  });
});

http.listen(0, "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (http.address());
  console.log(`listening address=127.0.0.1:${port}`);
});
