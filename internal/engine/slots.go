package engine

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"golang.org/x/sync/semaphore"

	"github.com/guestform/guestform/internal/progress"
)

// DefaultParallelism is how many resources an engine works on at once, unless it is told otherwise.
const DefaultParallelism = 10

// LimitWork has the providers work on at most n changes at once from now on, however many the
// engine asks for. One that only waits for its guest does not count: see progress.Waiting.
func (s *Server) LimitWork(n int) { s.slots.Store(semaphore.NewWeighted(int64(n))) }

// inTurn makes a change wait for a slot before its provider hears of it, and so before its timeout starts.
type inTurn struct {
	tfprotov6.ProviderServer
	slots *atomic.Pointer[semaphore.Weighted]
}

func (t inTurn) take(ctx context.Context) (release func(), refusal []*tfprotov6.Diagnostic) {
	slots := t.slots.Load()
	if slots == nil {
		return func() {}, nil
	}
	if slots.Acquire(ctx, 1) != nil {
		return nil, []*tfprotov6.Diagnostic{{
			Severity: tfprotov6.DiagnosticSeverityError, Summary: "Interrupted before this change began", Detail: "Apply again to go on.",
		}}
	}
	return sync.OnceFunc(func() { slots.Release(1) }), nil
}

func (t inTurn) PlanResourceChange(ctx context.Context, req *tfprotov6.PlanResourceChangeRequest) (*tfprotov6.PlanResourceChangeResponse, error) {
	release, refusal := t.take(ctx)
	if refusal != nil {
		return &tfprotov6.PlanResourceChangeResponse{Diagnostics: refusal}, nil
	}
	defer release()
	return t.ProviderServer.PlanResourceChange(ctx, req)
}

func (t inTurn) ApplyResourceChange(ctx context.Context, req *tfprotov6.ApplyResourceChangeRequest) (*tfprotov6.ApplyResourceChangeResponse, error) {
	release, refusal := t.take(ctx)
	if refusal != nil {
		return &tfprotov6.ApplyResourceChangeResponse{NewState: req.PriorState, Private: req.PlannedPrivate, Diagnostics: refusal}, nil
	}
	defer release()
	return t.ProviderServer.ApplyResourceChange(progress.OnWaiting(ctx, release), req)
}
