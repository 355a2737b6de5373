// Runs in the browser.

/** @typedef {string | number[]} Message Text, or the bytes of a binary message. */

/** The browser's own WebSocket, with a queue so that a test can ask for the next message. */
export class PageSocket {
  #socket;
  #messages;

  /** @param {string} url */
  static async open(url) {
    const socket = new WebSocket(url);
    const opened = new PageSocket(socket);
    await new Promise((resolve, reject) => {
      socket.onopen = resolve;
      socket.onerror = () => reject(new Error(`cannot connect to ${url}`));
    });
    return opened;
  }

  /** @param {WebSocket} socket */
  constructor(socket) {
    this.#socket = socket;
    socket.binaryType = "arraybuffer";
    /** @type {ReadableStream<Message>} */
    const messages = new ReadableStream({
      start(queue) {
        socket.onmessage = ({ data }) =>
          queue.enqueue(typeof data === "string" ? data : Array.from(new Uint8Array(data)));
        socket.onclose = ({ code }) => queue.error(new Error(`closed with ${code}`));
      },
    });
    this.#messages = messages.getReader();
  }

  /** @param {Message} message */
  send(message) {
    this.#socket.send(typeof message === "string" ? message : new Uint8Array(message));
  }

  async receive() {
    return (await this.#messages.read()).value;
  }
}
