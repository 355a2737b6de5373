// The forms that subscribe, publish and send a request, and the connection that they share.

/**
 * @param {string} token
 * @param {{ onAccepted(): void, onRefused(problem: string): void }} gate
 */
export function openPanel(token, gate) {
  if (token) gate.onAccepted();
}

export function closePanel() {}
