//go:build ignore

// A web server that sends itself load on loopback, to try sonde on.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"
)

type Store struct{ users map[string][]int }

//go:noinline
func (s *Store) Orders(user string) ([]int, error) {
	if orders, ok := s.users[user]; ok {
		return orders, nil
	}
	return nil, errors.New("no such user")
}

func main() {
	clients, rounds := flag.Int("clients", 1, "concurrent clients"), flag.Int("rounds", 1, "visits of each client to each page")
	flag.Parse()
	store := &Store{map[string][]int{"alice": {7, 9}}}
	mux := http.NewServeMux()
	mux.HandleFunc("/report", func(http.ResponseWriter, *http.Request) { time.Sleep(20 * time.Millisecond) })
	mux.HandleFunc("/orders/", func(w http.ResponseWriter, r *http.Request) {
		orders, err := store.Orders(r.URL.Path[len("/orders/"):])
		fmt.Fprintln(w, orders, err)
	})
	server := httptest.NewServer(mux)
	defer server.Close()

	paths := []string{"/orders/alice", "/orders/bob", "/report"}
	var all sync.WaitGroup
	for c := 0; c < *clients; c++ {
		all.Add(1)
		go func() {
			defer all.Done()
			for i := 0; i < *rounds*len(paths); i++ {
				request, _ := http.NewRequest("GET", server.URL+paths[i%len(paths)], nil)
				request.Header.Set("X-Request-Id", fmt.Sprint(c, "-", i))
				reply, err := server.Client().Do(request)
				if err != nil {
					log.Fatal(err)
				}
				io.Copy(io.Discard, reply.Body)
				reply.Body.Close()
			}
		}()
	}
	all.Wait()
}
