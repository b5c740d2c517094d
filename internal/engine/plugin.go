package engine

import (
	"errors"
	"os"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6/tf6server"
)

// LaunchedAsPlugin reports whether an engine started this process as a provider.
// Programs that other providers run inherit the cookie, but have arguments.
func LaunchedAsPlugin(args []string) bool {
	return len(args) == 0 && os.Getenv("TF_PLUGIN_MAGIC_COOKIE") != ""
}

// ServePlugin serves p to the engine that started this process, until that
// engine is done with it.
func ServePlugin(p Provider) error {
	instance, closer := p.New()
	err := tf6server.Serve(p.Addresses()[0], func() tfprotov6.ProviderServer { return instance })
	return errors.Join(err, closer.Close())
}
