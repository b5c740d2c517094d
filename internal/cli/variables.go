package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/project"
)

// encrypted reports whether reading a saved plan may take the variables.
func (c *change) encrypted() bool {
	return c.Engine.EvaluatesEarly() && (c.module.Encrypted || os.Getenv("TF_ENCRYPTION") != "")
}

// repeatsVariables reports whether the saved plan alone is not enough to apply.
func (c *change) repeatsVariables() bool {
	return c.Engine.ComparesVariables() || c.encrypted() || slices.ContainsFunc(c.module.Variables, func(v project.Variable) bool { return v.Ephemeral })
}

// askVariables asks for the missing values that a saved plan does not carry, so
// that the user types each only once. The engine asks for the others.
func (c *change) askVariables(ctx context.Context) error {
	return c.askFor(ctx, func(v project.Variable) bool { return v.Ephemeral || c.encrypted() && c.request.planFile == "" })
}

// askAllVariables is for a command that runs the engine several times.
func (c *change) askAllVariables(ctx context.Context) error {
	return c.askFor(ctx, func(project.Variable) bool { return true })
}

func (c *change) askFor(ctx context.Context, wanted func(project.Variable) bool) error {
	if !c.request.input {
		return nil
	}
	values := func(name string) (all []string) {
		for _, flag := range c.flags.Only(name) {
			all = append(all, flag.Value)
		}
		return all
	}
	for _, v := range c.module.Unset(".", values("var-file"), values("var")) {
		if !wanted(v) || slices.ContainsFunc(c.answers, func(answer string) bool { return strings.HasPrefix(answer, "TF_VAR_"+v.Name+"=") }) {
			continue
		}
		answer, err := c.ask(ctx, c.Stdout, strings.TrimSpace("var."+v.Name+"\n  "+v.Description), v.Sensitive || v.Ephemeral)
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("var.%s has no value, and there is no input to ask for one: set it with -var, -var-file or TF_VAR_%[1]s", v.Name)
		} else if err != nil {
			return err
		}
		c.answers = append(c.answers, "TF_VAR_"+v.Name+"="+answer)
	}
	return nil
}

// copyPipedVarFiles copies into dir each -var-file that can be read only once,
// such as <(sops -d secrets.tfvars), since several runs of the engine may need it.
func copyPipedVarFiles(flags engine.Flags, dir string) (engine.Flags, error) {
	flags = slices.Clone(flags)
	for i, flag := range flags {
		if flag.Name != "var-file" {
			continue
		}
		if info, err := os.Stat(flag.Value); err != nil || info.Mode()&os.ModeNamedPipe == 0 {
			continue
		}
		flags[i].Value = filepath.Join(dir, fmt.Sprintf("%d-%s", i, filepath.Base(flag.Value)))
		data, err := os.ReadFile(flag.Value)
		if err == nil {
			err = os.WriteFile(flags[i].Value, data, 0o600)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read %s: %w", flag, err)
		}
	}
	return flags, nil
}
