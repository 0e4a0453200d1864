package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	snstypes "github.com/aws/aws-sdk-go-v2/service/sns/types"
)

// row is an event as it is stored.
type row struct {
	key, id, kind, source string
	seq, createdAt        int64
	data                  []byte
	gzipped               bool
}

func fromImage(image map[string]events.DynamoDBAttributeValue) row {
	r := row{key: image["pk"].String(), id: image["id"].String(), kind: image["type"].String(), source: image["source"].String()}
	r.seq, _ = image["seq"].Int64()
	r.createdAt, _ = image["createdAt"].Int64()
	if _, r.gzipped = image["encoding"]; r.gzipped {
		r.data = image["data"].Binary()
	} else {
		r.data = []byte(image["data"].String())
	}
	return r
}

func fromItem(item map[string]types.AttributeValue) row {
	text := func(name string) string { return item[name].(*types.AttributeValueMemberS).Value }
	number := func(name string) int64 {
		n, _ := json.Number(item[name].(*types.AttributeValueMemberN).Value).Int64()
		return n
	}
	r := row{key: text("pk"), id: text("id"), kind: text("type"), source: text("source"), seq: number("seq"), createdAt: number("createdAt")}
	if _, r.gzipped = item["encoding"]; r.gzipped {
		r.data = item["data"].(*types.AttributeValueMemberB).Value
	} else {
		r.data = []byte(text("data"))
	}
	return r
}

// body is the CloudEvent that the product sends for the same row.
func (r row) body() (string, error) {
	if r.gzipped {
		unzip, err := gzip.NewReader(bytes.NewReader(r.data))
		if err != nil {
			return "", err
		}
		if r.data, err = io.ReadAll(unzip); err != nil {
			return "", err
		}
	}
	body, err := json.Marshal(struct {
		Version     string          `json:"specversion"`
		ID          string          `json:"id"`
		Type        string          `json:"type"`
		Source      string          `json:"source"`
		Time        time.Time       `json:"time"`
		ContentType string          `json:"datacontenttype"`
		Key         string          `json:"partitionkey"`
		Sequence    string          `json:"sequence"`
		Data        json.RawMessage `json:"data"`
	}{"1.0", r.id, r.kind, r.source, time.UnixMilli(r.createdAt).UTC(), "application/json", r.key, fmt.Sprintf("%020d", r.seq), r.data})
	return string(body), err
}

func (r row) attributes() map[string]snstypes.MessageAttributeValue {
	return map[string]snstypes.MessageAttributeValue{"type": {DataType: aws.String("String"), StringValue: &r.kind}}
}
