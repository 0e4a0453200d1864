package emulator

import (
	"bytes"
	"cmp"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"sync"

	"github.com/google/uuid"
	"github.com/sivchari/kumo"
)

const (
	dynamoTarget = "DynamoDB_20120810"
	sqsTarget    = "AmazonSQS"
	contentJSON  = "application/x-amz-json-1.0"
)

// object is a JSON object. Requests stay untyped, so that fields which the
// front does not know reach kumo as they came.
type object = map[string]any

// get returns a field, or the zero value if it is missing or of another type.
func get[T any](o object, name string) T {
	v, _ := o[name].(T)
	return v
}

func objects(list any) []object {
	var out []object
	values, _ := list.([]any)
	for _, v := range values {
		if o, ok := v.(object); ok {
			out = append(out, o)
		}
	}
	return out
}

// decode returns nil for anything but a JSON object.
func decode(data []byte) (o object) {
	_ = json.Unmarshal(data, &o)
	return o
}

func encode(v any) []byte {
	data, _ := json.Marshal(v) // Only JSON's own types come here.
	return data
}

// apiError is an error as AWS would answer it.
type apiError struct {
	code, message string
	status        int // 0 means 400
	fields        object
}

func (e *apiError) Error() string { return e.code + ": " + e.message }

func refuse(code, format string, args ...any) error {
	return &apiError{code: code, message: fmt.Sprintf(format, args...)}
}

func respond(w http.ResponseWriter, service string, reply []byte, err error) {
	w.Header().Set("X-Amzn-Requestid", uuid.NewString())
	w.Header().Set("Content-Type", contentJSON)
	if service == "sns" {
		w.Header().Set("Content-Type", "text/xml")
	}
	if err != nil {
		failure, ok := errors.AsType[*apiError](err)
		if !ok {
			failure = &apiError{code: "InternalError", message: err.Error(), status: http.StatusInternalServerError}
		}
		w.WriteHeader(cmp.Or(failure.status, http.StatusBadRequest))
		reply = failure.body(service)
	}
	_, _ = w.Write(reply)
}

func (e *apiError) body(service string) []byte {
	if service == "sns" {
		data, _ := xml.Marshal(struct {
			XMLName xml.Name `xml:"ErrorResponse"`
			Code    string   `xml:"Error>Code"`
			Message string   `xml:"Error>Message"`
		}{Code: e.code, Message: e.message})
		return data
	}
	body := object{}
	maps.Copy(body, e.fields)
	body["__type"], body["message"] = e.code, e.message
	return encode(body)
}

// newClient uses no proxy, and keeps enough connections for concurrent callers.
func newClient() *http.Client {
	return &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 128}}
}

// One kumo server lasts as long as the process: a second would share its state.
var (
	kumoServer = sync.OnceValue(kumo.NewServer)
	kumoClient = newClient()
)

// kumo makes one call and takes the emulator's prefix out of the reply. It has
// no context, since a write that was abandoned half way would be left out of
// the indexes and the stream.
func (e *Emulator) kumo(target, operation string, in object) ([]byte, error) {
	req, err := http.NewRequest(http.MethodPost, kumoServer().URL, bytes.NewReader(encode(in)))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", contentJSON)
	req.Header.Set("X-Amz-Target", target+"."+operation)
	resp, err := kumoClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, err
	}
	reply = bytes.ReplaceAll(reply, []byte(e.prefix), nil)
	if resp.StatusCode == http.StatusOK {
		return reply, nil
	}
	fields := decode(reply)
	code := get[string](fields, "__type")
	if code == "AWS.SimpleQueueService.NonExistentQueue" {
		code = "QueueDoesNotExist" // Its name in the JSON protocol, which SDKs decode.
	}
	return nil, &apiError{code: code, message: get[string](fields, "message"), status: resp.StatusCode, fields: fields}
}
