// Command pushrelay relays push from MCP servers and webhooks to agents.
package main

import (
	"os"
	"runtime/debug"

	"github.com/pushrelay/pushrelay/internal/cli"
)

func main() {
	version := "dev"
	// Go takes the version from the tag, or else from the commit.
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" {
		version = info.Main.Version
	}
	os.Exit(cli.Main(version))
}
