package event

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// MaxKeyBytes is the longest ordering key that a producer may use.
	MaxKeyBytes = 1024
	// MaxMessageBytes is a topic's default limit, for one message and for a batch.
	MaxMessageBytes = 256 << 10

	// With more attributes, SNS accepts a message and drops it on raw delivery.
	maxAttrs        = 10
	maxAttrNameSize = 256
	maxTokenSize    = 128
)

// Quote makes a user's text safe and short enough for an error message.
func Quote(s string) string {
	if utf8.RuneCountInString(s) > 80 {
		return fmt.Sprintf("%.80q...", s)
	}
	return fmt.Sprintf("%q", s)
}

// CheckKey says why a producer may not use key.
func CheckKey(key string) error {
	if strings.HasPrefix(key, Reserved) {
		return fmt.Errorf("starts with %q, which is reserved", Reserved)
	}
	return CheckName(key)
}

// CheckName says why s cannot identify something.
func CheckName(s string) error {
	switch {
	case s == "":
		return errors.New("is empty")
	case len(s) > MaxKeyBytes:
		return fmt.Errorf("is %d bytes, the limit is %d", len(s), MaxKeyBytes)
	case strings.TrimSpace(s) != s:
		// Trimming could merge two names, and keeping the space could split one.
		return errors.New("starts or ends with white space")
	}
	return checkRunes(s, unicode.IsControl, "a CloudEvents attribute")
}

// CheckSource says why source is not a CloudEvents source.
func CheckSource(source string) error {
	if err := CheckName(source); err != nil {
		return err
	}
	if u, err := url.Parse(source); err != nil || u.String() == "" || strings.Contains(source, " ") {
		return errors.New(`is not a URI reference such as "orders" or "/shop/orders"`)
	}
	return nil
}

func checkRunes(s string, refused func(rune) bool, where string) error {
	if !utf8.ValidString(s) {
		return errors.New("is not valid UTF-8")
	}
	for i, r := range s {
		if refused(r) || r == 0xFFFE || r == 0xFFFF {
			return fmt.Errorf("holds %U at byte %d, which %s cannot carry", r, i, where)
		}
	}
	return nil
}

func refusedInBody(r rune) bool { return r < ' ' && r != '\t' && r != '\n' && r != '\r' }

// SNS refuses characters that need surrogates. It accepts a value that is not
// valid inside a JSON string, and then drops the message at a filter policy.
func refusedInAttr(r rune) bool { return r >= 0xFFFE || r == '"' || r == '\\' || unicode.IsControl(r) }

func checkAttrValue(value string) error {
	if strings.TrimSpace(value) == "" {
		return errors.New("is empty")
	}
	return checkRunes(value, refusedInAttr, "an SNS attribute")
}

func checkAttrName(name string) error {
	lower := strings.ToLower(name)
	switch {
	case name == "" || len(name) > maxAttrNameSize:
		return fmt.Errorf("is %d bytes, need 1 to %d", len(name), maxAttrNameSize)
	case strings.ContainsFunc(name, refusedInAttrName):
		return errors.New("may hold only A-Z, a-z, 0-9, '_', '-' and '.'")
	case strings.Contains("."+name+".", ".."):
		return errors.New("has a leading, trailing or doubled dot")
	case strings.HasPrefix(lower, "aws.") || strings.HasPrefix(lower, "amazon."):
		return errors.New("starts with a prefix that AWS reserves")
	}
	return nil
}

func refusedInAttrName(r rune) bool {
	return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-.", r)
}

// isToken reports whether SNS takes s as a group or deduplication ID.
func isToken(s string) bool {
	return s != "" && len(s) <= maxTokenSize && !strings.ContainsFunc(s, func(r rune) bool { return r < '!' || r > '~' })
}
