// Esxsim is the lab's ESXi host: govmomi's simulator, and what that lacks of a standalone host.
package main

import (
	"flag"
	"log"
	"net/http"

	"github.com/google/uuid"
)

func main() {
	var chosen settings
	listen := flag.String("listen", "127.0.0.1:8443", "the address to serve")
	certificate := flag.String("certificate", "", "a PEM file with the TLS certificate")
	key := flag.String("key", "", "a PEM file with its private key")
	flag.StringVar(&chosen.folder, "datastores", "", "the folder in which datastore1 and datastore2 are made anew")
	flag.StringVar(&chosen.password, "password", "", "root's first password")
	flag.StringVar(&chosen.uuid, "uuid", uuid.NewString(), "the hardware's UUID")
	flag.Parse()
	if *certificate == "" || *key == "" || chosen.folder == "" || chosen.password == "" {
		log.Fatal("give -certificate, -key, -datastores and -password")
	}

	front := &server{settings: chosen}
	if err := front.reset(); err != nil {
		log.Fatal(err)
	}
	log.Fatal(http.ListenAndServeTLS(*listen, *certificate, *key, front.routes()))
}
