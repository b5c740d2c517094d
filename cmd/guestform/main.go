// Command guestform is the CLI and, when an engine starts it, the provider.
package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"runtime/debug"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"github.com/guestform/guestform/internal/cli"
	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/provider/hosting"
	"github.com/guestform/guestform/internal/provider/native"
	"github.com/guestform/guestform/internal/ready"
)

func main() {
	if os.Getenv("TF_LOG") == "" {
		// terraform-plugin-sdk writes its debugging there.
		log.SetOutput(io.Discard)
	}
	args := os.Args[1:]
	if engine.LaunchedAsPlugin(args) {
		if err := engine.ServePlugin(nativeProvider(hosting.Options{})); err != nil {
			fmt.Fprintln(os.Stderr, "Error:", err)
			os.Exit(1)
		}
		return
	}
	os.Exit(cli.Program{
		Version: version(), Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		Native: nativeProvider, Open: hypervisor.Open, Wait: ready.Wait,
	}.Run(args))
}

// release is set by the linker, in the builds of `make release`.
var release string

// version is that, or what the go command recorded: a tag, or else the commit.
func version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}

func nativeProvider(opts hosting.Options) engine.Provider {
	opts.Version = version()
	return engine.Provider{Source: "guestform/guestform", New: func() (tfprotov6.ProviderServer, io.Closer) {
		provider := native.New(opts)
		return provider.Server(), provider
	}}
}
