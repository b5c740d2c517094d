package engine

import (
	"context"
	"slices"
	"sync"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
)

// warningLog remembers warnings until it is muted, and drops those afterwards.
type warningLog struct {
	mu    sync.Mutex
	given map[[2]string]bool
	muted bool
}

func (l *warningLog) mute() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.muted = true
}

func (l *warningLog) filter(diags []*tfprotov6.Diagnostic) []*tfprotov6.Diagnostic {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.given == nil {
		l.given = map[[2]string]bool{}
	}
	return slices.DeleteFunc(diags, func(d *tfprotov6.Diagnostic) bool {
		if d == nil || d.Severity != tfprotov6.DiagnosticSeverityWarning {
			return false
		}
		key := [2]string{d.Summary, d.Detail}
		if !l.muted {
			l.given[key] = true
		}
		return l.muted && l.given[key]
	})
}

// warnOnce filters the calls that an engine makes both to plan and to apply.
type warnOnce struct {
	tfprotov6.ProviderServer
	log *warningLog
}

func (w warnOnce) ValidateProviderConfig(ctx context.Context, req *tfprotov6.ValidateProviderConfigRequest) (*tfprotov6.ValidateProviderConfigResponse, error) {
	resp, err := w.ProviderServer.ValidateProviderConfig(ctx, req)
	if resp != nil {
		resp.Diagnostics = w.log.filter(resp.Diagnostics)
	}
	return resp, err
}

func (w warnOnce) ConfigureProvider(ctx context.Context, req *tfprotov6.ConfigureProviderRequest) (*tfprotov6.ConfigureProviderResponse, error) {
	resp, err := w.ProviderServer.ConfigureProvider(ctx, req)
	if resp != nil {
		resp.Diagnostics = w.log.filter(resp.Diagnostics)
	}
	return resp, err
}

func (w warnOnce) ValidateResourceConfig(ctx context.Context, req *tfprotov6.ValidateResourceConfigRequest) (*tfprotov6.ValidateResourceConfigResponse, error) {
	resp, err := w.ProviderServer.ValidateResourceConfig(ctx, req)
	if resp != nil {
		resp.Diagnostics = w.log.filter(resp.Diagnostics)
	}
	return resp, err
}

func (w warnOnce) PlanResourceChange(ctx context.Context, req *tfprotov6.PlanResourceChangeRequest) (*tfprotov6.PlanResourceChangeResponse, error) {
	resp, err := w.ProviderServer.PlanResourceChange(ctx, req)
	if resp != nil {
		resp.Diagnostics = w.log.filter(resp.Diagnostics)
	}
	return resp, err
}
