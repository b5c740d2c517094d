package cli

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/guestform/guestform/internal/engine"
)

// mostBoots is how many guests an apply waits for at once, at most.
const mostBoots = 100

// widen gives the engine a slot for each guest that the plan boots, beside its usual ten.
// Our providers still work on ten changes at once. Nothing holds back another provider or a
// provisioner, so the engine is left as it is if those could then run more than ten at once.
func (c *change) widen(plan *tfjson.Plan, boots int) {
	if boots <= engine.DefaultParallelism || len(c.flags.Only("parallelism")) > 0 {
		return
	}
	slots := engine.DefaultParallelism + min(boots, mostBoots)
	if others := unrestrained(plan, c.Server.Serves); others > engine.DefaultParallelism {
		c.notify("", fmt.Sprintf("these %d machines boot at most %d at a time, because %d of the changes have provisioners or belong to other providers. "+
			"If those can run side by side too, add -parallelism=%d.", boots, engine.DefaultParallelism, others, slots))
		return
	}
	c.slots = slots
}

// widened returns the flags that an apply needs for what widen decided.
func (c *change) widened() engine.Flags {
	if c.slots == 0 {
		return nil
	}
	c.Server.LimitWork(engine.DefaultParallelism)
	return engine.Flags{{Name: "parallelism", Value: strconv.Itoa(c.slots), HasValue: true}}
}

var instanceKey = regexp.MustCompile(`\[(\d+|"(\\.|[^"\\])*")\]`)

// unrestrained counts the changes that run a provisioner, or that a provider makes which is
// not served here and may reach beyond this computer.
func unrestrained(plan *tfjson.Plan, served func(source string) bool) (count int) {
	local := []string{"builtin/terraform", "hashicorp/cloudinit", "hashicorp/local", "hashicorp/null", "hashicorp/random", "hashicorp/time", "hashicorp/tls"}
	var provisioned []string
	if plan.Config != nil {
		provisioned = withProvisioners("", plan.Config.RootModule)
	}
	for _, rc := range plan.ResourceChanges {
		if rc.Change == nil || rc.Change.Actions.NoOp() {
			continue
		}
		source := engine.SourceOf(rc.ProviderName)
		if slices.Contains(provisioned, instanceKey.ReplaceAllString(rc.Address, "")) || !slices.Contains(local, source) && !served(source) {
			count++
		}
	}
	return count
}

// withProvisioners returns addresses without instance keys.
func withProvisioners(prefix string, module *tfjson.ConfigModule) (addresses []string) {
	if module == nil {
		return nil
	}
	for _, r := range module.Resources {
		if len(r.Provisioners) > 0 {
			addresses = append(addresses, prefix+r.Address)
		}
	}
	for name, call := range module.ModuleCalls {
		addresses = append(addresses, withProvisioners(prefix+"module."+name+".", call.Module)...)
	}
	return addresses
}
