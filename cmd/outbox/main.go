// Command outbox inspects and repairs an outbox, and runs one locally.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"
	"golang.org/x/term"
)

func main() {
	// A closed pipe must come back as an error, or `outbox tail | head` would leave its queue behind.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, stop) // a second interrupt ends the process at once
	c := &cli{
		stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, terminal: term.IsTerminal(int(os.Stdin.Fd())),
		getenv: os.Getenv, now: time.Now, loadAWS: config.LoadDefaultConfig, progressEvery: 3 * time.Second,
	}
	os.Exit(c.run(ctx, os.Args[1:]))
}
