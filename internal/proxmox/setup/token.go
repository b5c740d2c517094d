package setup

import (
	"context"
	"fmt"
	"time"

	"github.com/guestform/guestform/internal/proxmox/api"
)

// withdrawTimeout bounds the removal of a token after a failure or an interrupt.
const withdrawTimeout = 15 * time.Second

// issueToken makes the token, in place of an old one if replace is set, and tries it.
func issueToken(ctx context.Context, client *api.Client, admin api.Config, roles []role, o Options, replace bool, report func(string)) (string, error) {
	if replace {
		if err := deleteToken(ctx, client, o); err != nil {
			return "", err
		}
		report(removeToken(o).done)
	}

	add := addToken(o)
	var secret string
	var mayExist bool
	create := func() error {
		// The secret is shown once, so a token whose reply was lost is of no use.
		if mayExist {
			if err := deleteToken(ctx, client, o); err != nil {
				return err
			}
		}
		reply, err := api.Call[api.Object](ctx, client, add.method, add.path, add.params)
		secret, mayExist = reply["value"], mayExist || err == nil || api.IsUncertain(err)
		return err
	}
	err := client.Repeat(ctx, create)
	if mayExist && api.Is(err, api.Exists) {
		// The lost request was carried out late.
		err = client.Repeat(ctx, create)
	}
	token := o.TokenID() + "=" + secret
	if err != nil {
		err = fmt.Errorf("cannot %s: %w", add.job, err)
	} else if err = tryToken(ctx, admin, token, roles); err != nil {
		err = fmt.Errorf("the new token failed its check: %w", err)
	} else {
		report(add.done)
		return token, nil
	}

	// The next run would keep a token whose secret nobody has.
	if mayExist {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawTimeout)
		defer cancel()
		if deleteToken(ctx, client, o) != nil {
			err = fmt.Errorf("%w. It could not be deleted either, so add -rotate to the next run", err)
		}
	}
	return "", err
}

func deleteToken(ctx context.Context, client *api.Client, o Options) error {
	return client.Repeat(ctx, func() error {
		if err := removeToken(o).run(ctx, client); !api.Says(err, "no such token") {
			return err
		}
		return nil
	})
}

// tryToken logs in with token the way that the driver will.
func tryToken(ctx context.Context, cfg api.Config, token string, roles []role) error {
	cfg.Token, cfg.User, cfg.Password = token, "", ""
	client, err := api.New(cfg)
	if err != nil {
		return err
	}
	defer client.Close()
	return checkGranted(ctx, client, client.Identity(), roles)
}
