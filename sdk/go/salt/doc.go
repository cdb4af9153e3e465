// Virtual machines, containers, storage, networks, Salt states and databases, through Salt.
package salt
