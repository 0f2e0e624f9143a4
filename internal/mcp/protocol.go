package mcp

// Revision is the revision without a handshake, in which each request describes itself.
const Revision = "2026-07-28"

// LegacyRevision is the newest revision that begins with initialize.
const LegacyRevision = "2025-11-25"

// isLegacyRevision reports whether version is a known revision that begins with initialize.
func isLegacyRevision(version string) bool {
	switch version {
	case LegacyRevision, "2025-06-18", "2025-03-26", "2024-11-05":
		return true
	}
	return false
}

// Keys of _meta that belong to the protocol.
const (
	MetaProtocolVersion    = "io.modelcontextprotocol/protocolVersion"
	MetaClientCapabilities = "io.modelcontextprotocol/clientCapabilities"
	MetaClientInfo         = "io.modelcontextprotocol/clientInfo"
	MetaServerInfo         = "io.modelcontextprotocol/serverInfo"
	MetaLogLevel           = "io.modelcontextprotocol/logLevel"
	MetaSubscriptionID     = "io.modelcontextprotocol/subscriptionId"
	MetaProgressToken      = "progressToken"
)

// MethodChannel is the notification that carries a Claude Code channel message.
const MethodChannel = "notifications/claude/channel"

// Implementation names a client or a server.
type Implementation struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}
