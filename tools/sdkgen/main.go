// Sdkgen runs Pulumi's generators on a schema, with no network and no plugins.
//
// Usage:
//
//	sdkgen SCHEMA OUTDIR            writes an SDK for each language
//	sdkgen programs SCHEMA FOLDER   translates each NAME.pp in the folder to NAME.python, NAME.typescript and NAME.go
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	gogen "github.com/pulumi/pulumi/pkg/v3/codegen/go"
	"github.com/pulumi/pulumi/pkg/v3/codegen/nodejs"
	"github.com/pulumi/pulumi/pkg/v3/codegen/python"
	"github.com/pulumi/pulumi/pkg/v3/codegen/schema"
)

// toolName appears in the header of each generated file.
const toolName = "pulumi-salt's sdkgen"

func main() {
	run, arguments := generate, os.Args[1:]
	if len(arguments) == 3 && arguments[0] == "programs" {
		run, arguments = translatePrograms, arguments[1:]
	}
	if len(arguments) != 2 {
		fmt.Fprintln(os.Stderr, "usage: sdkgen SCHEMA OUTDIR, or sdkgen programs SCHEMA FOLDER")
		os.Exit(2)
	}
	if err := run(arguments[0], arguments[1]); err != nil {
		fmt.Fprintln(os.Stderr, "sdkgen:", err)
		os.Exit(1)
	}
}

// The Go generator writes no module file.
const goModule = `module pulumi-salt/sdk/go

go 1.24

require github.com/pulumi/pulumi/sdk/v3 v3.277.0
`

var generators = map[string]func(*schema.Package) (map[string][]byte, error){
	"python": func(pkg *schema.Package) (map[string][]byte, error) {
		return python.GeneratePackage(toolName, pkg, nil, nil)
	},
	"nodejs": func(pkg *schema.Package) (map[string][]byte, error) {
		return nodejs.GeneratePackage(toolName, pkg, nil, nil, false, nil)
	},
	"go": func(pkg *schema.Package) (map[string][]byte, error) {
		files, err := gogen.GeneratePackage(toolName, pkg, nil)
		if err == nil {
			files["go.mod"] = []byte(goModule)
		}
		return files, err
	},
}

func generate(schemaPath, outDir string) error {
	for language, generator := range generators {
		// Anew for each, since a generator changes the package.
		pkg, err := readSchema(schemaPath)
		if err != nil {
			return fmt.Errorf("%s: %w", schemaPath, err)
		}
		files, err := generator(pkg)
		if err != nil {
			return fmt.Errorf("%s: %w", language, err)
		}
		if err := writeFiles(filepath.Join(outDir, language), files); err != nil {
			return err
		}
	}
	return nil
}

func readSchema(path string) (*schema.Package, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var spec schema.PackageSpec
	if err := json.Unmarshal(text, &spec); err != nil {
		return nil, err
	}
	// The null loader refuses references to other packages, which would have to be downloaded.
	pkg, diagnostics, err := schema.BindSpec(spec, schema.NewNullLoader(), schema.ValidationOptions{})
	if err != nil {
		return nil, err
	}
	for _, diagnostic := range diagnostics {
		fmt.Fprintln(os.Stderr, diagnostic.Summary, diagnostic.Detail)
	}
	if diagnostics.HasErrors() {
		return nil, fmt.Errorf("not a valid schema")
	}
	return pkg, nil
}

func writeFiles(dir string, files map[string][]byte) error {
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, content, 0o644); err != nil {
			return err
		}
	}
	return nil
}
