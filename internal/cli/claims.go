package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/wording"
)

// settleClaims drops the claims to the volumes and pools that the state has, so that one
// which leaves it later is not taken for lost. It returns the others, or none if the state cannot be read.
func (s *session) settleClaims(ctx context.Context, stateFile string) ([]owner.Claim, error) {
	project, err := owner.OpenProject(".")
	if err != nil {
		return nil, err
	}
	claims := project.Claims()
	if len(claims) == 0 {
		return nil, nil
	}
	data, unread := s.readState(ctx, stateFile)
	instances, unparsed := engine.ParseState(data)
	if unread != nil && !errors.Is(unread, fs.ErrNotExist) || unparsed != nil {
		return nil, ctx.Err() // the engine says it better
	}
	for _, instance := range instances {
		t := s.servedStorageType(engine.ParseProvider(instance.Provider).Source, instance.Type)
		if t == nil {
			continue
		}
		stored := t.View(dialect.FromJSON(instance.Attributes))
		name := owner.VolumeClaim(stored.Pool, stored.Name)
		if t.What == "pool" {
			name = owner.PoolClaim(stored.Name)
		}
		private, _, _ := dialect.ReadPrivate(instance.Private) // without it, no host is told from another
		claims = slices.DeleteFunc(claims, func(c owner.Claim) bool {
			settled := c.Name == name && (c.URL == private.URL || private.URL == "")
			if settled {
				err = errors.Join(err, project.DropClaim(c.URL, c.Name))
			}
			return settled
		})
	}
	return claims, err
}

// mindClaims settles them, and tells a destroy what it will not find.
func (c *change) mindClaims(ctx context.Context) error {
	open, err := c.settleClaims(ctx, c.flags.Value("state"))
	if len(open) == 0 || !c.request.destroy {
		return err
	}
	var names []string
	for _, claim := range open {
		names = append(names, claim.Name+" on "+claim.URL)
	}
	slices.Sort(names)
	c.notify("", fmt.Sprintf("an earlier apply set out to make storage that the state lacks, which a destroy leaves alone: %s. "+
		"Delete that with virsh, or run `%s apply` to take it back and then destroy again.", wording.Series(names), c.invocation()))
	return err
}
