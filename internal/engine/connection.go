package engine

import (
	"context"
	"net"
	"runtime/debug"
	"strings"
	"sync"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6/tf6server"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// maxMessage is the limit that a provider in its own process has.
const maxMessage = 256 << 20

// serveConn gives conn a gRPC server and a provider of its own, until it ends.
func (s *Server) serveConn(ctx context.Context, conn net.Conn, p Provider) {
	stranger := worksElsewhere(conn)
	server := grpc.NewServer(
		grpc.MaxRecvMsgSize(maxMessage), grpc.MaxSendMsgSize(maxMessage),
		grpc.WaitForHandlers(true), grpc.UnknownServiceHandler(holdBroker),
		grpc.UnaryInterceptor(func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (resp any, err error) {
			if stranger {
				return nil, status.Error(codes.FailedPrecondition, "this engine inherited TF_REATTACH_PROVIDERS from a guestform that "+
					"serves another folder. Run guestform in its place, or unset TF_REATTACH_PROVIDERS for it")
			}
			// A crash here would take the engine down before it saves the
			// state of the resources that did succeed.
			defer func() {
				if cause := recover(); cause != nil {
					err = status.Errorf(codes.Internal, "guestform crashed in %s, which is a bug; please report it: %v\n\n%s",
						info.FullMethod, cause, debug.Stack())
				}
			}()
			return handle(withValues{ctx, s.logging}, req)
		}),
	)
	instance, closer := p.New()
	defer closer.Close()
	plugin := tf6server.GRPCProviderPlugin{
		Name:         p.Addresses()[0],
		GRPCProvider: func() tfprotov6.ProviderServer { return warnOnce{inTurn{instance, &s.slots}, &s.warnings} },
	}
	_ = plugin.GRPCServer(nil, server) // only registers, and cannot fail

	listener := newSoleListener(conn)
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = server.Serve(listener) // always ends with the listener's error
	server.Stop()
}

// holdBroker keeps go-plugin's side channel open without using it. A gRPC client
// with no open stream hangs up after half an hour of silence, and its next call
// would reach a provider that nobody has configured.
func holdBroker(_ any, stream grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(stream)
	if !strings.HasPrefix(method, "/plugin.GRPCBroker/") {
		return status.Errorf(codes.Unimplemented, "unknown method %s", method)
	}
	<-stream.Context().Done()
	return nil
}

// withValues is a context that also has the values of another.
type withValues struct {
	context.Context
	extra context.Context
}

func (c withValues) Value(key any) any {
	if value := c.Context.Value(key); value != nil {
		return value
	}
	return c.extra.Value(key)
}

// soleListener hands out one connection, and fails once that is closed.
type soleListener struct {
	addr net.Addr
	next chan net.Conn
}

func newSoleListener(conn net.Conn) soleListener {
	l := soleListener{addr: conn.LocalAddr(), next: make(chan net.Conn, 1)}
	l.next <- watchedConn{conn, sync.OnceFunc(func() { close(l.next) })}
	return l
}

func (l soleListener) Accept() (net.Conn, error) {
	if conn, ok := <-l.next; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l soleListener) Addr() net.Addr { return l.addr }
func (l soleListener) Close() error   { return nil }

type watchedConn struct {
	net.Conn
	closed func()
}

func (c watchedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}
