// Sdkgen-release writes the .NET and Java SDKs for a Pulumi schema.
// It is a module of its own, since those generators need an older Pulumi than the other tools have.
//
// Usage:
//
//	sdkgen-release SCHEMA OUTDIR
package main

import (
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	dotnet "github.com/pulumi/pulumi-dotnet/pulumi-language-dotnet/v3/codegen"
	"github.com/pulumi/pulumi-java/pkg/codegen/java"
	"github.com/pulumi/pulumi/pkg/v3/codegen/schema"
)

const toolName = "pulumi-salt's sdkgen"

var generators = map[string]func(*schema.Package) (map[string][]byte, error){
	"dotnet": func(pkg *schema.Package) (map[string][]byte, error) {
		// The generator downloads an icon for the NuGet package, by default Pulumi's own. It gets a blank one.
		icons := httptest.NewServer(http.HandlerFunc(func(answer http.ResponseWriter, _ *http.Request) {
			_ = png.Encode(answer, image.NewAlpha(image.Rect(0, 0, 64, 64)))
		}))
		defer icons.Close()
		pkg.LogoURL = icons.URL
		return dotnet.GeneratePackage(toolName, pkg, nil, nil)
	},
	"java": func(pkg *schema.Package) (map[string][]byte, error) {
		return java.GeneratePackage(toolName, pkg, nil, nil, false, false)
	},
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: sdkgen-release SCHEMA OUTDIR")
	}
	for language := range generators {
		if err := generate(language, os.Args[1], filepath.Join(os.Args[2], language)); err != nil {
			log.Fatalf("%s: %v", language, err)
		}
	}
}

func generate(language, schemaPath, outDir string) error {
	text, err := os.ReadFile(schemaPath)
	if err != nil {
		return err
	}
	var spec schema.PackageSpec
	if err := json.Unmarshal(text, &spec); err != nil {
		return err
	}
	pkg, err := schema.ImportSpec(spec, nil, schema.ValidationOptions{})
	if err != nil {
		return fmt.Errorf("%s: %w", schemaPath, err)
	}
	files, err := generators[language](pkg)
	if err != nil {
		return err
	}
	for name, content := range files {
		path := filepath.Join(outDir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, content, 0o644); err != nil {
			return err
		}
	}
	return nil
}
