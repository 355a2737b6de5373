// uWebSockets, as shipped in Bun. `/room/A,B` subscribes to topics A and B and gets bare payloads.
// A room's member publishes by sending one, and any other connection sends {"pub":…,"b":…}.

import { serve, version } from "bun";

const ROOM_PREFIX = "/room/";

/** @type {import("bun").WebSocketHandler<{ topics: string[] }>} */
const websocket = {
  perMessageDeflate: false,
  idleTimeout: 0,
  // Beyond this, messages to a subscriber that has fallen behind would be dropped.
  backpressureLimit: 2 ** 30,
  closeOnBackpressureLimit: false,
  open(socket) {
    for (const topic of socket.data.topics) socket.subscribe(topic);
  },
  message(socket, message) {
    const [room] = socket.data.topics;
    if (room) {
      socket.publish(room, message);
    } else {
      const command = JSON.parse(String(message));
      server.publish(command.pub, command.b);
    }
  },
};

if (process.argv.includes("--version")) {
  console.log(`uWebSockets in Bun ${version}`);
  process.exit();
}

const server = serve({
  hostname: "127.0.0.1",
  port: 0,
  websocket,
  fetch(request, server) {
    const path = new URL(request.url).pathname;
    const topics = path.startsWith(ROOM_PREFIX) ? path.slice(ROOM_PREFIX.length).split(",") : [];
    if (server.upgrade(request, { data: { topics } })) return undefined;
    return new Response("This is not a WebSocket upgrade.", { status: 426 });
  },
});
console.log(`listening address=127.0.0.1:${server.port}`);
