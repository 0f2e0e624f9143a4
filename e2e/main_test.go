// Package e2e tests the built binary through the interfaces that users call.
package e2e

import (
	"testing"

	"github.com/pushrelay/pushrelay/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }
