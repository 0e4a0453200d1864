package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/dynamooutbox/dynamo-outbox/internal/event"
	"github.com/dynamooutbox/dynamo-outbox/pkg/outbox"
)

const (
	lineFields = "type, and optionally key, data or dataBase64, contentType, attrs, expiresAt and plain"
	// maxLine is far more than the largest message, even with every character escaped.
	maxLine = 4 << 20
	// A transaction takes 100 actions, here an event and a counter for each line, and 4 MB.
	maxBatchLines = 25
	maxBatchBytes = 1 << 20
)

// A line is an event to commit. Its number is 0 if it came from flags.
type line struct {
	outbox.Event
	number, size int
}

type lineSeq = iter.Seq2[line, error]

// input is a temporary copy of JSON Lines, so that they can be checked and then committed without being held.
type input struct {
	file *os.File
	now  time.Time
}

func (c *cli) copyInput(ctx context.Context, name string) (*input, error) {
	from := c.stdin
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		from = file
	}
	file, err := os.CreateTemp("", "outbox-emit-")
	if err != nil {
		return nil, err
	}
	in := &input{file, c.now()}
	if _, err := awaitInput(ctx, func() (int64, error) {
		return io.Copy(file, transform.NewReader(from, unicode.BOMOverride(transform.Nop)))
	}); err != nil {
		in.remove()
		return nil, err
	}
	return in, nil
}

func (in *input) remove() {
	_ = in.file.Close()
	_ = os.Remove(in.file.Name())
}

// lines reads from the start, and skips blank lines.
func (in *input) lines(yield func(line, error) bool) {
	scanner := bufio.NewScanner(io.NewSectionReader(in.file, 0, 1<<62))
	scanner.Buffer(nil, maxLine)
	number := 1
	for ; scanner.Scan(); number++ {
		// Files that were joined bring their byte-order marks along.
		if raw := bytes.TrimSpace(bytes.TrimPrefix(scanner.Bytes(), []byte("\ufeff"))); len(raw) > 0 {
			e, err := parseLine(raw, in.now)
			if !yield(line{e, number, len(raw)}, err) {
				return
			}
		}
	}
	if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
		yield(line{number: number}, fmt.Errorf("is longer than %d bytes", maxLine))
	} else if err != nil {
		yield(line{number: number}, err)
	}
}

func parseLine(raw []byte, now time.Time) (outbox.Event, error) {
	var v struct {
		Key, Type, ContentType, ExpiresAt string

		Data       json.RawMessage // as it was written, so that numbers keep every digit
		DataBase64 []byte
		Attrs      map[string]string
		Plain      bool
	}
	if err := decodeLine(raw, &v); err != nil {
		return outbox.Event{}, err
	}
	e := outbox.Event{Key: v.Key, Type: v.Type, ContentType: v.ContentType, Attrs: v.Attrs, Plain: v.Plain}
	var err error
	if strings.TrimSpace(v.ExpiresAt) != "" {
		if e.ExpiresAt, err = parseTime(v.ExpiresAt, now, 1); err != nil {
			return e, fmt.Errorf("expiresAt: %w", err)
		}
	}
	switch hasData := v.Data != nil && string(v.Data) != "null"; {
	case hasData && v.DataBase64 != nil:
		err = errors.New("has both data and dataBase64")
	case v.DataBase64 != nil:
		e.Data = v.DataBase64
	case hasData && event.IsJSON(v.ContentType):
		e.Data = v.Data
	case hasData:
		var s string
		if json.Unmarshal(v.Data, &s) != nil {
			err = fmt.Errorf("data must be a string for content type %s", event.Quote(v.ContentType))
		}
		e.Data = s
	}
	return e, err
}

// decodeLine reads exactly one object, with no field that into lacks: a misspelt key would lose the event's order.
func decodeLine(raw []byte, into any) error {
	if !utf8.Valid(raw) {
		return errors.New("is not UTF-8; save the file in that encoding")
	}
	dec := json.NewDecoder(bytes.NewReader(raw))
	dec.DisallowUnknownFields()
	err := dec.Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return fmt.Errorf("%s cannot be a JSON %s", strings.ToLower(wrong.Field[:1])+wrong.Field[1:], wrong.Value)
	}
	switch {
	case raw[0] != '{':
		err = errors.New("it does not start with {")
	case err == nil && dec.InputOffset() < int64(len(raw)):
		err = errors.New("more follows the object")
	case err == nil:
		return nil
	}
	return fmt.Errorf("%w; each line must be one JSON object with %s", err, lineFields)
}

// batches groups lines into transactions. A batch that comes with an error is not empty either.
func batches(lines lineSeq) iter.Seq2[[]line, error] {
	return func(yield func([]line, error) bool) {
		var batch []line
		size := 0
		for l, err := range lines {
			batch, size = append(batch, l), size+l.size
			if err != nil || len(batch) == maxBatchLines || size >= maxBatchBytes {
				if !yield(batch, err) {
					return
				}
				batch, size = nil, 0
			}
		}
		if len(batch) > 0 {
			yield(batch, nil)
		}
	}
}
