// An MCP server on the official TypeScript SDK whose one event type comes only by webhook.
//
//   node webhook-server.mjs TRUSTED_ORIGIN
//
// It prints its URL, emits an event for each line of its input, and ends when that does.
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { createMcpHandler, McpServer } from "@modelcontextprotocol/server";
import { EventsExtension } from "@modelcontextprotocol/server/ext/events";
import { nodeWebhookSender } from "@modelcontextprotocol/server/ext/events/node";
import * as z from "zod";

const events = new EventsExtension({
  webhookTtlMs: 60_000,
  webhookSender: nodeWebhookSender(),
  trustedOrigins: process.argv.slice(2),
  getPrincipal: () => "relay",
});
const posted = events.registerEvent("posted", {
  emitOnly: true,
  replay: true,
  payloadSchema: z.object({ text: z.string() }),
  delivery: { push: false, poll: false },
});

const handler = createMcpHandler(() => new McpServer({ name: "webhook-server", version: "1.0.0" }, { extensions: [events] }));
const listener = createServer(toNodeHandler(handler)).listen(0, "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (listener.address());
  console.log(`http://127.0.0.1:${port}/mcp`);
});
for await (const text of createInterface({ input: process.stdin })) {
  await posted.emit({ data: { text } });
}
process.exit();
