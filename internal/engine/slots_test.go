package engine

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"github.com/guestform/guestform/internal/progress"
)

// booter works until it is told to go on, and then waits until it is interrupted.
type booter struct {
	tfprotov6.ProviderServer
	began atomic.Int32
	goOn  chan struct{}
}

func (b *booter) ApplyResourceChange(ctx context.Context, _ *tfprotov6.ApplyResourceChangeRequest) (*tfprotov6.ApplyResourceChangeResponse, error) {
	b.began.Add(1)
	select {
	case <-b.goOn:
		progress.Waiting(ctx)
	case <-ctx.Done():
	}
	<-ctx.Done()
	return &tfprotov6.ApplyResourceChangeResponse{}, nil
}

func TestAWaitGivesUpItsSlotAndAnInterruptKeepsWhatHasNotBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var server Server
		server.LimitWork(2)
		provider := &booter{goOn: make(chan struct{})}
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		request := &tfprotov6.ApplyResourceChangeRequest{PriorState: &tfprotov6.DynamicValue{}, PlannedPrivate: []byte("kept")}
		var untouched atomic.Int32
		for range 7 {
			go func() {
				resp, _ := inTurn{provider, &server.slots}.ApplyResourceChange(ctx, request)
				if resp.NewState == request.PriorState && string(resp.Private) == "kept" && resp.Diagnostics[0].Severity == tfprotov6.DiagnosticSeverityError {
					untouched.Add(1)
				}
			}()
		}
		for want := int32(2); ; want++ {
			if synctest.Wait(); provider.began.Load() != want {
				t.Fatalf("%d changes have begun, want %d", provider.began.Load(), want)
			} else if want == 4 {
				break
			}
			provider.goOn <- struct{}{}
		}
		interrupt()
		if synctest.Wait(); untouched.Load() != 3 || provider.began.Load() != 4 {
			t.Errorf("%d changes have begun and %d are refused, want 4 and 3", provider.began.Load(), untouched.Load())
		}
	})
}
